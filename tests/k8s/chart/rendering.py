"""Renders the chart."""

import json
import os
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[3]
CHART = ROOT / "helm/stackhand"
EXAMPLES = {path.stem: yaml.safe_load(path.read_text()) for path in (CHART / "examples").glob("*.yaml")}
STACKHAND = os.environ["STACKHAND"]
FLEET = {"mode": "fleet", "store": {"existingSecret": "pg"}, "amqp": {"existingSecret": "mq"}}


def attempt(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def run(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def render(values, release="r"):
    text = run("helm", "template", release, CHART, "--namespace=ns", "--values=-", input=json.dumps(values))
    return Release(filter(None, yaml.safe_load_all(text)))


def refusal(values):
    done = attempt("helm", "template", "r", CHART, "--values=-", input=json.dumps(values))
    assert done.returncode != 0, f"accepted: {values}"
    return done.stderr


class Release(list):
    def all(self, kind):
        return [each for each in self if each["kind"] == kind]

    def one(self, kind, name_end=""):
        (found,) = (each for each in self.all(kind) if each["metadata"]["name"].endswith(name_end))
        return found

    def pod(self, name_end):
        return self.one("Deployment", name_end)["spec"]["template"]

    def config(self, name_end):
        return yaml.safe_load(self.one("ConfigMap", name_end)["data"]["stackhand.yaml"])
