import importlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path
from textwrap import dedent

import pytest

import segdask
from segdask.core import plugins
from segdask.dataflow.keys.fingerprint import fingerprint
from segdask.pipelines.config import make_config
from segdask.pipelines.plugin_settings import register, register_for, with_versions_of
from tests.shared import ROOT
from tests.tools import write_swatches

HELPER = "def helper(x): return x + {}\n"
PRELUDE = """
import collections, dataclasses, enum, functools, operator, types
import numpy as np
import kit.sub
from kit import sub
from kit.sub import helper
"""
# Each defines a function f that reaches something that `write_helpers` writes, by another route.
ROUTES = {
    "global": "f = lambda x: helper(x)",
    "namespace": "n = types.SimpleNamespace(h=helper)\nf = lambda x: n.h(x)",
    "class": "class N:\n h = staticmethod(helper)\nf = lambda x: N.h(x)",
    "submodule": "f = lambda x: kit.sub.helper(x)",
    "vectorize": "f = np.vectorize(helper)",
    "frompyfunc": "f = np.frompyfunc(helper, 1, 1)",
    "transformer": """
        from sklearn.preprocessing import FunctionTransformer
        f = FunctionTransformer(helper).transform
    """,
    "pipeline": """
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer
        pipeline = make_pipeline(FunctionTransformer(helper)).fit([[1]])
        f = lambda x: pipeline.transform(x)
    """,
    "default": "f = lambda x, m=sub: m.helper(x)",
    "attribute": "class A:\n def __call__(s, x): return s.m.helper(x)\nf = A()\nf.m = sub",
    "closure": "f = (lambda m: lambda x: m.sub.helper(x))(kit)",
    "dict": "d = {'m': sub}\nf = lambda x: d['m'].helper(x)",
    "set": "s = {helper, abs, 'a', 'b', 'c'}\nf = lambda x: sum(h(x) for h in s if callable(h))",
    "patched_library": "import colorsys\ncolorsys._v = helper\nf = colorsys.hls_to_rgb",
    "getattr": "f = lambda x: getattr(sub, 'hel' + 'per')(x)",
    "import": "def f(x):\n import kit.late\n return kit.late.helper(x)",
    "from_import": "def f(x):\n from kit.late import helper\n return helper(x)",
    "relative_import": "from kit.lazy import f",
    "slots": "class S:\n __slots__ = ('h',)\ns = S()\ns.h = helper\nf = lambda x: s.h(x)",
    "getstate": """
        class Forgetful:
            def __getstate__(self): return {}
        holder = Forgetful()
        holder.helper = helper
        f = lambda x: holder.helper(x)
    """,
    "lru_cache": "f = functools.lru_cache(helper)",
    "wraps": "f = functools.wraps(np.mean)(lambda x: helper(x))",
    "partial": "f = functools.partial(helper)",
    "singledispatch": "f = functools.singledispatch(lambda x: x)\nf.register(np.ndarray, helper)",
    "numba": "import numba\nf = numba.njit(helper)",
    "methodcaller": """
        call = operator.methodcaller('__call__', helper)
        f = lambda x: call(lambda function: function(x))
    """,
    "object_array": "a = np.array([helper])\nf = lambda x: a[0](x)",
    "dataclass": "@dataclasses.dataclass\nclass D:\n h: object = helper\nf = lambda x: D().h(x)",
    "namedtuple": "t = collections.namedtuple('T', 'h')(helper)\nf = lambda x: t.h(x)",
    "enum": "class E(enum.Enum):\n A = (helper,)\nf = lambda x: E.A.value[0](x)",
    "dict_subclass": """
        class Table(dict):
            def __missing__(self, key): return helper
        table = Table()
        f = lambda x: table[0](x)
    """,
    "list_subclass": "class L(list):\n def go(s, x): return helper(x)\nf = L().go",
    "setter": "class P:\n v = property(None, lambda s, x: helper(x))\ndef f(x): P().v = x",
    "installed": "import bare\nf = lambda x: bare.helper(x)",
    "released": "import released\nf = lambda x: released.helper(x)",
    "requirement": "from dependent import f",
    "file": "f = lambda x: x + int(open('gain.txt').read())",
    "path": "import pathlib\np = pathlib.Path('gain.txt')\nf = lambda x: x + int(p.read_text())",
    "compiled": "import native\nf = lambda x: native.helper(x)",
}
# Each defines a function f that reaches none of that.
ORDINARY = {
    "mean": "f = np.mean",
    "numpy": "w = np.arange(3.0)\nf = lambda x: np.add(x, w).astype(np.float32) + np.random.rand()",
    "scipy": """
        from scipy import ndimage, special
        squash = special.expit
        f = lambda x: squash(ndimage.gaussian_filter(x, 1))
    """,
    "skimage": """
        import skimage
        from skimage.filters import sobel
        f = lambda x: sobel(skimage.color.rgb2gray(x))
    """,
    "sklearn": """
        from sklearn.tree import ExtraTreeRegressor
        f = ExtraTreeRegressor(random_state=0).fit([[0]], [1]).predict
    """,
    "logging": """
        import logging, re, sys
        held = logging.getLogger('a'), re.compile('a')
        f = lambda x: (held, sys.stderr)
    """,
    "model": "import segdask\nf = segdask.load('m.model').regions",
    "model_closure": """
        import segdask
        f = (lambda model: lambda x: model.predict(x))(segdask.load('m.model'))
    """,
}
NATIVE = """
#include <Python.h>
static PyObject *helper(PyObject *self, PyObject *x) { return PyLong_FromLong(%d); }
static PyMethodDef methods[] = {{"helper", helper, METH_O}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", 0, -1, methods};
PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
"""
PROBE = """
import importlib, json, sys
import numpy as np
from segdask.dataflow.keys.fingerprint import fingerprint
sys.path.append("site-packages")
functions = {name: importlib.import_module(f"by_{name}").f for name in sys.argv[2:]}
if sys.argv[1] == "used":
    for name in ("vectorize", "singledispatch", "model", "model_closure"):
        functions[name](np.zeros((32, 32, 3), np.uint8))
    functions["numba"](1)
print(json.dumps({name: fingerprint(function) for name, function in functions.items()}))
"""


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def write_helpers(project, gain):
    """Write all that the routes reach. Tell whether the helper in C could be compiled."""
    for name in ("kit/sub", "kit/late", "site-packages/bare", "site-packages/released/__init__"):
        write(project, {f"{name}.py": HELPER.format(gain)})
    write(project, {"gain.txt": str(gain), "native.c": NATIVE % gain})
    if not shutil.which("cc"):
        return False
    headers = sysconfig.get_path("include")
    command = ["cc", "-shared", "-fPIC", f"-I{headers}", "native.c", "-o", "native.so"]
    return subprocess.run(command, cwd=project).returncode == 0


def probe(project, state, hash_seed, names):
    """Return the fingerprints that a new process gives."""
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-Bc", PROBE, state, *names]
    return json.loads(subprocess.check_output(command, cwd=project, env=environment))


@pytest.fixture(scope="module")
def fingerprints(tmp_path_factory, model_path):
    """Fingerprints from three processes: at first, after a move and some calls, after an edit."""
    project = tmp_path_factory.mktemp("fingerprints") / "project"
    sources = ROUTES | ORDINARY
    write(project, {f"by_{name}.py": PRELUDE + dedent(text) for name, text in sources.items()})
    lazy = "def f(x):\n from . import late\n return late.helper(x)"
    write(project / "kit", {"__init__.py": "", "lazy.py": lazy})
    installed = {
        "released-1.dist-info/RECORD": "released/__init__.py,,",
        "dependent-1.dist-info/RECORD": "dependent.py,,",
        "dependent-1.dist-info/METADATA": "Name: dependent\nRequires-Dist: released>=1\n",
        "dependent.py": "import released\ndef f(x): return released.helper(x)",
    }
    write(project / "site-packages", installed)
    shutil.copy(model_path, project / "m.model")
    names = list(sources)
    if not write_helpers(project, 1):
        names.remove("compiled")
    first = probe(project, "fresh", 1, names)
    project = project.rename(project.with_name("moved"))
    again = probe(project, "used", 2, names)
    write_helpers(project, 2)
    edited = probe(project, "fresh", 1, names)
    return first, again, edited


@pytest.mark.parametrize("route", ROUTES)
def test_a_fingerprint_changes_with_a_helper_and_only_then(fingerprints, route):
    first, again, edited = fingerprints
    if route not in first:
        pytest.skip("needs a C compiler")
    assert first[route] == again[route] != edited[route]


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_function_keeps_its_fingerprint(fingerprints, name):
    first, again, edited = fingerprints
    assert first[name] == again[name] == edited[name]


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda x: eval('x')",
        "import importlib\nf = lambda x: importlib.import_module('json')",
        "import sys\nf = lambda x: sys.modules['json']",
        "def f(x): import only_on_the_workers",
        "g = (i for i in range(3))\nf = lambda x: next(g)",
    ],
)
def test_what_cannot_be_read_is_never_reused(source):
    scope = {}
    exec(source, scope)
    assert fingerprint(scope["f"]) != fingerprint(scope["f"])


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A module of the user's, imported."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write(".", {"own.py": HELPER.format(1)})
    yield importlib.import_module("own")
    del sys.modules["own"]


def test_an_edit_a_reload_and_a_patch_each_change_the_fingerprint(own):
    def f(x):
        return own.helper(x)

    fingerprints = [fingerprint(f)]
    write(".", {"own.py": HELPER.format(2)})
    fingerprints.append(fingerprint(f))
    importlib.reload(own)
    fingerprints.append(fingerprint(f))
    own.helper = abs
    fingerprints.append(fingerprint(f))
    assert len(set(fingerprints)) == 4
    assert fingerprint(f) == fingerprints[-1]


def test_map_computes_again_after_a_reload_though_its_workers_had_the_old_code(own):
    images = segdask.open(write_swatches("images", [5]))
    levels = images.map(lambda image: own.helper(int(image[0, 0, 0])))
    with segdask.Session(workers=1):
        assert levels.compute() == levels.compute() == {"0005": 6}
        assert levels.summary.n_reused == 1
        write(".", {"own.py": HELPER.format(2)})
        importlib.reload(own)
        assert levels.compute() == {"0005": 7}


@pytest.fixture
def no_plugins(monkeypatch):
    monkeypatch.setattr(plugins, "given", {})


def segmenting(*segmenters):
    return make_config(None, {"description.segmenters": list(segmenters)})


def test_settings_stand_for_the_code_of_their_plugins(no_plugins):
    settings = segmenting(abs)
    before = fingerprint(settings)
    plugins.given["abs"] = round
    assert fingerprint(settings) != before


@pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="bytecode differs between versions of Python"
)
def test_a_lambda_keeps_the_name_that_released_models_have(no_plugins):
    assert register(lambda image: image[..., 0] // 64) == "lambda-254b01ae"


def test_a_plugin_whose_name_has_changed_is_matched_unless_there_is_a_choice(no_plugins):
    trained = segmenting(partial(pow, 2))
    name = trained.extractor.segmenters[0].use
    plugins.given.clear()
    register_for(trained, [partial(pow, 3), partial(pow, 4)])
    assert name not in plugins.given
    given = partial(pow, 3)
    register_for(trained, [given])
    assert plugins.find(name) is given
    assert with_versions_of(trained, segmenting(given)) == trained


def test_a_random_fingerprint_does_not_make_a_models_settings_differ(no_plugins):
    def unreadable(image):
        return eval("image")

    trained = segmenting(unreadable)
    assert segmenting(unreadable) != trained
    assert with_versions_of(trained, segmenting(unreadable)) == trained
    assert with_versions_of(trained, segmenting(abs)) != trained


def test_an_environment_variable_that_is_named_counts(monkeypatch):
    fingerprints = []
    for gain in "121":
        monkeypatch.setenv("SEGDASK_TEST_GAIN", gain)
        fingerprints.append(fingerprint(lambda: os.getenv("SEGDASK_TEST_GAIN")))
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]
