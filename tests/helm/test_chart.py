"""What the API server and Helm make of the chart."""

import copy
import json
import re
import subprocess

import pytest
import yaml
from cluster import CHART, RefusedError, objects_of
from manual import examples_in
from places import ROOT

POSTGRESQL = {"hosts": ["db"], "passwordSecret": {"name": "db"}}
TRAINING = {"namespaceSelector": {"matchLabels": {"team": "training"}}}
EVERYTHING = {
    "image": {
        "repository": "hub:5000/ml/cal",
        "digest": "sha256:" + "0" * 64,
        "pullSecrets": ["a"],
    },
    "replicas": 3,
    "postgresql": {
        "hosts": ["db-0", "db-1:6432", "[fd00::1]"],
        "user": "ml team@site",
        "passwordSecret": {"name": "db"},
        "caSecret": {"name": "db-ca"},
    },
    "service": {"type": "LoadBalancer", "annotations": {"note": "a: b"}},
    "ipv6": True,
    "networkPolicy": {"clients": [TRAINING], "database": [TRAINING]},
    "metrics": {"serviceMonitor": True, "rules": True, "labels": {"release": "prometheus"}},
    "disruptionBudget": {"maxUnavailable": "34%"},
    "podSecurityContext": {"runAsUser": 1000660000, "runAsGroup": None},
    "podLabels": {"tier": "1"},
    "podAnnotations": {"on": "true"},
    "nodeSelector": {"pool": "cpu"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
}


def ports_of(rules):
    return [[port["port"] for port in rule["ports"]] for rule in rules]


def test_the_chart_lints_and_has_the_daemons_version(default, bin_dir):
    default.helm("lint", "--strict", CHART)
    version = subprocess.check_output([bin_dir / "calibrantd", "--version"], text=True).split()[1]
    assert default.pod["spec"]["containers"][0]["image"] == f"localhost/calibrant:{version}"


@pytest.mark.parametrize("example", examples_in("yaml"), ids=str)
def test_the_manuals_values_are_accepted(default, example):
    manifest = default.render(yaml.safe_load(example.code), release="manual")
    default.kubectl("create", "--dry-run=server", "-f-", given=manifest)


def test_the_default_is_one_restricted_pod_that_can_call_nobody(default):
    default.admit(default.pod)
    spec = default.get("Deployment")["spec"]
    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})
    policy = default.get("NetworkPolicy")["spec"]
    assert [rule["from"] for rule in policy["ingress"]] == [[{"podSelector": {}}]]
    assert "Egress" in policy["policyTypes"] and "egress" not in policy


def test_selectors_and_ports_lead_to_the_pod(default):
    service = default.get("Service")["spec"]
    policy = default.get("NetworkPolicy")["spec"]
    budget = default.get("PodDisruptionBudget")["spec"]
    selectors = [policy["podSelector"]["matchLabels"], budget["selector"]["matchLabels"]]
    for selector in [service["selector"], *selectors]:
        assert selector and selector.items() <= default.pod["metadata"]["labels"].items()
    ports = {p["name"]: p["containerPort"] for p in default.pod["spec"]["containers"][0]["ports"]}
    assert {p["targetPort"]: p["port"] for p in service["ports"]} == ports
    assert ports_of(policy["ingress"]) == [list(ports.values())]


def test_the_server_refuses_a_misspelt_field_and_an_unrestricted_pod(namespace, default):
    manifest = namespace.render()
    namespace.kubectl("apply", "--dry-run=server", "-f-", given=manifest)
    misspelt = manifest.replace("readinessProbe", "readynessProbe")
    with pytest.raises(RefusedError, match=r"unknown field .*readynessProbe"):
        namespace.kubectl("apply", "--dry-run=server", "-f-", given=misspelt)
    pod = copy.deepcopy(default.pod)
    del pod["spec"]["securityContext"]["runAsNonRoot"]
    with pytest.raises(RefusedError, match='violates PodSecurity "restricted'):
        namespace.admit(pod)


def test_an_upgrade_to_postgresql_and_back_keeps_the_secrets_and_the_volume(namespace):
    def lasting():
        secrets = [namespace.get("Secret", f"ml-calibrant-{name}") for name in ("tokens", "tls")]
        claim = namespace.get("PersistentVolumeClaim")
        return [secret["data"] for secret in secrets], claim["metadata"]["uid"]

    pod, before = namespace.install().pod, lasting()
    namespace.install(EVERYTHING)
    assert lasting() == before
    namespace.admit(namespace.pod)
    namespace.kubectl(
        "apply", "--dry-run=server", "-f-", given=namespace.helm("get", "manifest", "ml")
    )
    assert namespace.pod["spec"]["containers"][0]["args"][0] == (
        "--db=postgresql://ml%20team%40site@db-0,db-1:6432,[fd00::1]/calibrant"
        "?sslmode=verify-full&target_session_attrs=read-write"
    )
    policy = namespace.get("NetworkPolicy")["spec"]
    assert ports_of(policy["ingress"]) == [[7341, 7342], [7342]]
    assert ports_of(policy["egress"]) == [[53, 53], [5432, 6432]]
    rules = yaml.safe_load((ROOT / "deploy/alerts.yml").read_text())
    assert namespace.get("PrometheusRule")["spec"] == rules

    assert namespace.install().pod == pod
    assert lasting() == before
    namespace.helm("uninstall", "ml")
    namespace.install()
    assert lasting() == before


def test_deleting_a_secret_renews_it_and_restarts_the_pod(namespace):
    before = namespace.install().pod["metadata"]["annotations"]
    named = {"tls": {"extraNames": ["calibrant.example"]}}
    with pytest.raises(RefusedError, match=r"was not made for calibrant\.example"):
        namespace.install(named)
    namespace.kubectl("delete", "secret", "ml-calibrant-tls")
    after = namespace.install(named).pod["metadata"]["annotations"]
    assert [key for key in before if before[key] != after[key]] == ["checksum/tls"]


def test_a_second_offline_rendering_cannot_replace_the_secrets(namespace):
    namespace.kubectl("apply", "-f-", given=namespace.render())
    with pytest.raises(RefusedError) as refusal:
        namespace.kubectl("apply", "-f-", given=namespace.render())
    assert str(refusal.value).count("field is immutable") == 2


def test_with_existing_secrets_each_rendering_is_the_same(default):
    values = {"tokens": {"existingSecret": "a"}, "tls": {"existingSecret": "b"}}
    assert default.render(values) == default.render(values)


def test_no_clients_means_nobody(default):
    policy = objects_of(default.render({"networkPolicy": {"clients": []}}))["NetworkPolicy"]
    assert not policy["spec"]["ingress"]


@pytest.mark.parametrize("release", ["123", "a.b", "x" * 53])
def test_any_release_name_gives_valid_objects(default, release):
    default.kubectl("create", "--dry-run=server", "-f-", given=default.render(release=release))


def test_the_schema_has_each_option_that_the_chart_leaves_free(bin_dir):
    usage = subprocess.check_output([bin_dir / "calibrantd", "--help"], text=True)
    options = set(re.findall(r"^  --([a-z-]+).*, CALIBRANT_", usage, re.M))
    taken = {"db", "listen", "http", "tokens", "tls-cert", "tls-key", "external-tls", "watch-files"}
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(schema["properties"]["settings"]["properties"]) == options - taken


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replicas": 2}, "only one daemon can use a SQLite file"),
        ({"replica": 2}, "'replica' not allowed"),
        ({"postgresql": {"hosts": ["db"]}}, "needs postgresql.passwordSecret.name"),
        ({"postgresql": {"passwordSecret": {"name": "db"}}}, "the data would go to SQLite"),
        ({"postgresql": POSTGRESQL | {"password": "x"}}, "'password' not allowed"),
        ({"postgresql": POSTGRESQL | {"hosts": ["me:x@db"]}}, "/postgresql/hosts/0"),
        ({"postgresql": POSTGRESQL | {"sslMode": "verify-ca"}}, "needs postgresql.caSecret"),
        ({"postgresql": POSTGRESQL, "persistence": {"existingClaim": "a"}}, "is for SQLite"),
        ({"tls": {"external": True, "existingSecret": "a"}}, "not both"),
        ({"tls": {"existingSecret": "a", "extraNames": ["b"]}}, "the chart's own certificate"),
        ({"tls": {"external": True}, "service": {"type": "NodePort"}}, "tokens in the clear"),
        ({"metrics": {"publicAuthority": True}}, "needs tls.existingSecret"),
        ({"settings": {"retension": "1d"}}, "'retension' not allowed"),
        ({"settings": {"retention": 30}}, "/settings/retention"),
        ({"settings": {"memory-budget": "4096MiB"}}, "about twice the budget"),
        ({"resources": {"limits": {"memory": "2.1G"}}}, "about twice the budget"),
        ({"podSecurityContext": {"runAsUser": 0}}, "/podSecurityContext/runAsUser"),
        ({"podLabels": {"app.kubernetes.io/name": "x"}}, "sets the label"),
        ({"image": {"repository": "calibrant:1"}}, "/image/repository"),
    ],
)
def test_wrong_values_are_refused_with_the_cause(default, values, message):
    with pytest.raises(RefusedError, match=re.escape(message)):
        default.render(values)
