"""The container, Compose and Kubernetes files, as far as they can be checked with no engine."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.programs import require
from understudy.gateway.cli.main import build_app

DEPLOY = Path(__file__).parents[2] / "deploy"
# What `serve` may spend on its last writes, after the drain.
LAST_WRITES_S = 20
VARIABLES = {
    "OPENROUTER_API_KEY": "a-key",
    "UNDERSTUDY_ADMIN_TOKEN": "a-token",
    "GRAFANA_ADMIN_PASSWORD": "a-password",
    "POLICY_FOLDER": "/srv/policy",
}

yaml = YAML(typ="safe")
KUSTOMIZATION = yaml.load(DEPLOY / "kubernetes/kustomization.yaml")
MANIFESTS = [DEPLOY / "kubernetes" / name for name in KUSTOMIZATION["resources"]]
OBJECTS = {(it["kind"], it["metadata"]["name"]): it for f in MANIFESTS for it in yaml.load_all(f)}
PODS = {
    name: it["spec"]["template"] for (kind, name), it in OBJECTS.items() if kind == "Deployment"
}


def run(program, *arguments, **options):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [require(shutil.which(program, path=path), program), *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def options_of(arguments):
    """As the real command line reads them, with its defaults."""
    _, bound, _ = build_app().parse_args(arguments, exit_on_error=False)
    bound.apply_defaults()
    return bound.arguments


def compose_config(folder, variables):
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    flags = ["--file", DEPLOY / "compose.yaml", "--env-file", folder / ".env"]
    return run("docker-compose", *flags, "config", env={"PATH": os.environ["PATH"]})


@pytest.mark.parametrize(
    "command",
    [
        ("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml"),
        ("amtool", "check-config", DEPLOY / "alertmanager/alertmanager.yml"),
    ],
    ids=lambda command: command[0],
)
def test_monitoring_accepts_its_configuration(command):
    done = run(*command)

    assert done.returncode == 0, done.stdout + done.stderr


def test_alertmanager_names_only_alerts_that_exist():
    named = re.findall(r"Understudy\w+", (DEPLOY / "alertmanager/alertmanager.yml").read_text())
    existing = re.findall(r"alert: (\w+)", (DEPLOY / "prometheus/rules.yml").read_text())

    assert named
    assert set(named) <= set(existing)


def test_compose_is_valid_and_publishes_ports_on_this_machine_only(tmp_path):
    done = compose_config(tmp_path, VARIABLES)

    assert done.returncode == 0, done.stderr
    ports = [port for it in yaml.load(done.stdout)["services"].values() for port in it["ports"]]
    assert len(ports) == 5
    assert all("127.0.0.1" in str(port) for port in ports)


def test_compose_has_no_default_for_a_secret(tmp_path):
    text = (DEPLOY / "compose.yaml").read_text()

    assert set(re.findall(r"\$\{(\w+):\?", text)) == set(VARIABLES)
    assert "set it to" in compose_config(tmp_path, {}).stderr


def test_compose_waits_for_the_drain_and_mounts_files_that_exist():
    services = yaml.load(DEPLOY / "compose.yaml")["services"]
    gateway = services["understudy"]
    mounted = re.findall(r"- \./([\w/]+):", (DEPLOY / "compose.yaml").read_text())

    drain_s = options_of(gateway["command"])["drain_seconds"]
    assert int(gateway["stop_grace_period"].removesuffix("s")) > drain_s + LAST_WRITES_S
    assert [(DEPLOY / folder).is_dir() for folder in mounted] == [True] * 4


def test_the_image_runs_as_a_user_other_than_root_and_listens_where_it_says():
    text = (DEPLOY / "Dockerfile").read_text()
    last = dict(re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE))

    options = options_of(yaml.load(last["CMD"]))
    assert int(last["USER"].partition(":")[0]) > 0
    assert (options["host"], last["EXPOSE"]) == (
        "0.0.0.0",
        f"{options['port']} {options['admin_port']}",
    )


def test_kubernetes_objects_fit_their_schemas():
    done = run("kubernetes-validate", "--strict", *MANIFESTS)

    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" passed ") == len(OBJECTS)


@pytest.mark.parametrize("name", PODS)
def test_a_pod_is_probed_on_ports_that_its_command_opens_and_has_a_temp_folder(name):
    [container] = PODS[name]["spec"]["containers"]
    options = options_of(container["args"])
    opened = {"api": options.get("port"), "admin": options["admin_port"]}
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    probed = {each["httpGet"]["port"] for key, each in container.items() if key.endswith("Probe")}

    assert options["host"] == "0.0.0.0"
    assert ports.items() <= opened.items()
    assert probed <= ports.keys()
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert {"name": "tmp", "mountPath": "/tmp"} in container["volumeMounts"]


def test_kubernetes_waits_for_the_pause_and_the_drain():
    pod = PODS["understudy-gateway"]["spec"]
    [container] = pod["containers"]
    pause_s = int(container["lifecycle"]["preStop"]["exec"]["command"][-1])

    drain_s = options_of(container["args"])["drain_seconds"]
    assert pod["terminationGracePeriodSeconds"] > pause_s + drain_s + LAST_WRITES_S


def test_requests_reach_only_gateways_and_scrapes_reach_every_pod():
    def selected_by(service):
        selector = OBJECTS["Service", service]["spec"]["selector"].items()
        return {name for name, pod in PODS.items() if selector <= pod["metadata"]["labels"].items()}

    assert selected_by("understudy") == {"understudy-gateway"}
    assert selected_by("understudy-admin") == set(PODS)
