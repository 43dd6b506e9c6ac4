"""Alerts, panels and scaling queries, against promtool and against what the binary exports."""

import json
import re
import socket
import subprocess
import tempfile
import time
import unittest
import urllib.request
from pathlib import Path

import yaml
from rendering import EXAMPLES, ROOT, STACKHAND, render, run

ALERTS = ROOT / "deploy/monitoring/alerts.yaml"
DASHBOARD = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())
METRIC = re.compile(r"\bstackhand_\w+")
ADDED_BY_PROMETHEUS = {"job", "instance", "namespace", "pool"}


def queries():
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    (trigger, _ledger) = render(EXAMPLES["workers-mns"]).one("ScaledObject")["spec"]["triggers"]
    targets = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
    return [each["expr"] for each in group["rules"] + targets] + [trigger["metadata"]["query"]]


def check_rules(rules):
    with tempfile.NamedTemporaryFile("w") as file:
        yaml.safe_dump(rules, file)
        run("promtool", "check", "rules", file.name)


def scrape_until(url, is_enough):
    """Returns the labels of each exported metric, once they are enough or time is up."""
    limit, exported = time.monotonic() + 60, {}
    while not is_enough(exported) and time.monotonic() < limit:
        time.sleep(0.2)
        try:
            text = urllib.request.urlopen(f"{url}/metrics", timeout=10).read().decode()
        except OSError:
            continue
        samples = re.findall(r"^(stackhand_\w+)(\S*)", text, re.MULTILINE)
        exported = {name: set(re.findall(r'(\w+)="', labels)) for name, labels in samples}
    return exported


class Monitoring(unittest.TestCase):
    def test_each_alert_fires_on_its_trouble_and_none_on_a_healthy_fleet(self):
        run("promtool", "test", "rules", Path(__file__).with_name("alerts.test.yaml"))

    def test_a_releases_rules_see_only_that_release_and_spare_a_pool_at_rest(self):
        rules = render(EXAMPLES["workers-sqs"]).one("PrometheusRule")["spec"]
        check_rules(rules)
        text = " ".join(rule["expr"] for rule in rules["groups"][0]["rules"])
        self.assertEqual(text.count('{job="r-stackhand",namespace="ns"'), len(METRIC.findall(text)))
        self.assertIn('pool!~"scaled-to-zero|default"', text)

    def test_every_query_parses(self):
        rules = [{"record": f"q{n}", "expr": re.sub(r"\$__\w+", "5m", query)} for n, query in enumerate(queries())]
        check_rules({"groups": [{"name": "all", "rules": rules}]})

    def test_every_metric_and_label_in_a_query_is_exported(self):
        used = queries()
        names = set(METRIC.findall(f"{used} {DASHBOARD['templating']}"))
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        url = f"http://{address}"
        folder = self.enterContext(tempfile.TemporaryDirectory())
        settings = {"STACKHAND__DISPATCHER__LISTEN": address, "STACKHAND__LOG__LEVEL": "error"}
        fleet = self.enterContext(subprocess.Popen([STACKHAND, "dev"], cwd=folder, env=settings))
        self.addCleanup(fleet.kill)

        scrape_until(url, bool)
        echo = ["--token=queue:resources", "--type=Custom::Echo", "--properties={}"]
        run(STACKHAND, "send", "create", "--url", url, *echo, env={})
        exported = scrape_until(url, lambda exported: names <= exported.keys())

        self.assertEqual(names - exported.keys(), set())
        for query in used:
            labels = set.intersection(*(exported[name] for name in METRIC.findall(query)))
            grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
            matched = re.findall(r'(\w+)[=!]~?"', query)
            self.assertEqual({*grouped, *matched} - ADDED_BY_PROMETHEUS - labels, set(), query)
