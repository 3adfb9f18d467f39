"""The thesis's main experiment (chapter 7): learn MSRC-21 from train and val, then score test.

python graphs/msrc21.py ../shared/data/msrc21 OUT [CONFIG]
"""

import sys

from distributed import Client

import segdask


def main(data: str, out: str, config: str = "default") -> None:
    with Client(threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        print("Dashboard:", client.dashboard_link)
        model = segdask.train([f"{data}/train", f"{data}/val"], config=config)
        segdask.predict(model, f"{data}/test").write(out)
        print(segdask.evaluate(out, f"{data}/test"))
    print(segdask.write_report(out))


if __name__ == "__main__":
    main(*sys.argv[1:])
