"""A stand-in for kubectl and the operator, which runs each container's command as a process."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

verb = sys.argv[2]
log = Path("kubectl.log")
if not log.exists() or verb not in log.read_text().split():
    with log.open("a") as file:
        print(verb, file=file)
if verb == "create":
    secret, cluster = json.load(sys.stdin)["items"]
    Path("mounted").mkdir()
    for name, text in secret["stringData"].items():
        Path("mounted", name).write_text(text)
    service = f"{cluster['metadata']['name']}-scheduler.default.svc.cluster.local"
    with open("/etc/hosts", "a") as hosts:  # the test's own file, mounted there
        print(f"10.77.0.1 {service}", file=hosts)
    for group in cluster["spec"].values():
        (container,) = group["spec"]["containers"]
        mount = container["volumeMounts"][0]["mountPath"]
        command = [word.replace(mount, "mounted") for word in container["command"]]
        for _ in range(group.get("replicas", 1)):
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
elif verb == "get":
    is_ready = socket.socket().connect_ex(("127.0.0.1", 8786)) == 0
    print("1" if is_ready else "")
elif verb == "port-forward":
    print("Forwarding from 127.0.0.1:8786 -> 8786", flush=True)
    time.sleep(600)
