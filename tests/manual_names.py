"""Find the paths, config keys, Python keywords and flags that a page names and the project lacks.

Only text that is marked as code is read, so a page should write a key in full (`task.path`), and a
keyword with its equals sign (`state=`).
"""

import ast
import inspect
import pkgutil
import re
import sys
import tomllib
from contextlib import redirect_stdout, suppress
from functools import cache
from io import StringIO
from unittest.mock import patch

import yaml
from omegaconf import OmegaConf

import ots
import ots.evaluation
from experiments.config import library_defaults
from ots.jobs.backlog.models import ModelOptions
from tests.support import ROOT

FOLDERS = (
    "benchmarks",
    "conf",
    "data",
    "docs",
    "examples",
    "experiments",
    "ots",
    "reports",
    "tests",
)
SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
FLAG = r"(?<![\w-])--[a-z][a-z-]*"
COMMAND = r"(ots-[a-z]+|python -m [\w.]+|make [a-z-]+)(.*)"
FILE_NAME = r".*\.(csv|html|json|md|py|tex|yaml)"


def unreal_names(markdown):
    pieces = re.split(r"^ *```(\w*)\n(.*?)^ *```", markdown, flags=re.DOTALL | re.MULTILINE)
    prose, blocks = "\n".join(pieces[::3]), zip(pieces[1::3], pieces[2::3], strict=True)
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]
    found = [name for span in spans for name in _in_span(span)]
    found += _unreal_paths(" ".join(re.findall(r'<img src="(?!\.\./)([^"]*)"', prose)))
    for language, block in blocks:
        found += _unreal_paths(block)
        if language == "python":
            found += _in_python(ast.parse(block))
        elif language == "sh":
            for line in block.replace("\\\n", " ").splitlines():
                found += _in_command(line.partition(" #")[0].strip())
    return list(dict.fromkeys(found))


def _in_span(span):
    yield from _unreal_paths(span)
    if re.match(COMMAND, span):
        yield from _in_command(span)
    elif span.startswith("--"):
        flags = set().union(*map(_flags_of, [*SCRIPTS, "benchmarks"]))
        yield from (flag for flag in re.findall(FLAG, span) if flag not in flags)
    elif re.fullmatch(r"ots(\.\w+)+", span):
        yield from _unimportable(span)
    elif re.fullmatch(r"OTS_[A-Z_]+", span):
        if span not in re.findall(r"OTS_\w+", _help_of("ots-server")):
            yield span
    elif re.fullmatch(r"[a-z_]+(\.[a-z_]+)+", span):
        is_key = span.partition(".")[0] in _config_keys() and not re.fullmatch(FILE_NAME, span)
        if is_key and span not in _config_keys():
            yield span
    elif re.match(r"([a-z_]+=)?[\w.]+\(", span):
        with suppress(SyntaxError):  # A formula may look like a call.
            yield from _in_python(ast.parse(span))
    elif re.match(r'"?[a-z_.]+=', span):
        yield from _in_overrides(span, also=set().union(*_keywords().values()))


def _unreal_paths(code):
    for path in re.findall(rf"(?<![\w./-])(?:{'|'.join(FOLDERS)})/[\w./*-]*", code):
        if not any(ROOT.glob(path.rstrip("/."))):
            yield path
    if re.fullmatch(r"\w+\.py", code) and not any(any((ROOT / at).rglob(code)) for at in FOLDERS):
        yield code


def _in_command(line):
    if not (match := re.match(COMMAND, line)):
        return
    name, arguments = match[1].split()[-1], match[2]
    if line.startswith("make"):
        if not re.search(rf"^{name}:", (ROOT / "Makefile").read_text(), re.MULTILINE):
            yield name
        return
    if name == "experiments.run":
        name = "ots-run"
    if name.startswith("ots-"):
        is_real = name in SCRIPTS
    elif name.partition(".")[0] in FOLDERS:
        is_real = bool(_sources_of(name))
    else:
        return
    if not is_real:
        yield name
        return
    yield from (flag for flag in re.findall(FLAG, arguments) if flag not in _flags_of(name))
    yield from _in_overrides(arguments)


def _in_overrides(words, also=frozenset()):
    for key, value in re.findall(r'(?:^|\s)"?\+?([a-z_.]+)=(\S*)', words):
        if key not in _config_keys() and key not in also:
            yield key
        elif (ROOT / "conf" / key).is_dir() and re.fullmatch(r"[a-z][\w.,-]*", value):
            for preset in value.split(","):
                homes = (ROOT / home / key / f"{preset}.yaml" for home in ("conf", "examples"))
                if not any(path.is_file() for path in homes):
                    yield f"{key}={preset}"


def _in_python(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "ots":
            for each in node.names:
                if _unimportable(f"{node.module}.{each.name}"):
                    yield each.name
        elif isinstance(node, ast.Call):
            allowed = _keywords().get(ast.unparse(node.func))
            if allowed is not None:
                yield from (each.arg for each in node.keywords if each.arg not in {None, *allowed})


def _unimportable(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return [name]
    return []


@cache
def _config_keys():
    """Hydra's own keys count only where the project's config or its documented sweeps set them."""

    def keys_in(mapping, prefix=""):
        for key, value in mapping.items():
            yield prefix + key
            if isinstance(value, dict):
                yield from keys_in(value, f"{prefix}{key}.")

    keys = {"experiment", "study", "hydra.launcher.n_jobs"}
    keys.update(keys_in(yaml.safe_load((ROOT / "conf/config.yaml").read_text())))
    keys.update(keys_in(OmegaConf.to_container(library_defaults())))
    for study in (ROOT / "conf/study").glob("*.yaml"):
        text = study.read_text()
        keys.update(keys_in(yaml.safe_load(text), "" if "_global_" in text else "study."))
    return keys


@cache
def _keywords():
    """What each public function, class and method takes."""
    public = {
        name: getattr(module, name) for module in (ots, ots.evaluation) for name in module.__all__
    }
    public |= {
        f"{name}.{method}": function
        for name, each in public.items()
        for method, function in vars(each).items()
        if inspect.isfunction(function) and not method.startswith("_")
    }
    keywords = {name: set(inspect.signature(each).parameters) for name, each in public.items()}
    for name in ("predict", "audit"):
        keywords[name] |= set(ModelOptions.__annotations__)
    return keywords


@cache
def _flags_of(command):
    if command in SCRIPTS and command != "ots-run":
        return set(re.findall(FLAG, _help_of(command)))
    if command == "benchmarks.serving":  # It hands the flags that it does not know to the server.
        return _flags_in(_sources_of(command)) | _flags_of("ots-server")
    # The help of ots-run leaves out Hydra's flags, and a benchmark is slow to import.
    return _flags_in(_sources_of("experiments.run" if command == "ots-run" else command))


def _flags_in(sources):
    return {"--help"} | {flag for path in sources for flag in re.findall(FLAG, path.read_text())}


@cache
def _help_of(command):
    with (
        patch.object(sys, "argv", [command, "--help"]),
        redirect_stdout(StringIO()) as printed,
        suppress(SystemExit),
    ):
        pkgutil.resolve_name(SCRIPTS[command])()
    return printed.getvalue()


def _sources_of(module):
    path = ROOT / module.replace(".", "/")
    if path.is_dir():
        return list(path.rglob("*.py"))
    shared = list(path.parent.glob("arguments.py"))
    return [path.with_suffix(".py"), *shared] if path.with_suffix(".py").is_file() else []
