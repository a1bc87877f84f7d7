import re
import subprocess

import numpy as np
import pytest
import yaml
from cluster import Cluster, Namespace
from pod import Container


def operator_kind(kind):
    """Stands in for a definition of the Prometheus Operator, and accepts any fields."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        for kind in ("ServiceMonitor", "PrometheusRule"):
            cluster.run("kubectl", "create", "-f-", given=operator_kind(kind))
        cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture
def namespace(cluster):
    return Namespace(cluster)


@pytest.fixture(scope="session")
def default(cluster):
    """A release with no values, which tests leave as it is."""
    return Namespace(cluster).install()


@pytest.fixture
def job(bin_dir, tmp_path):
    """Runs the command in the training job that the notes describe."""
    np.save(tmp_path / "x.npy", np.float32([-1.5, 4]))

    def run(namespace, pod, *arguments, **changes):
        spec = yaml.safe_load(re.search(r"  # in the container\n.*?\n\n", namespace.notes, re.S)[0])
        env = Container(namespace, spec, spec["volumes"], tmp_path / "job").env
        assert env["CALIBRANT_ADDR"] == f"ml-calibrant.{namespace.name}.svc:7341"
        env |= {"CALIBRANT_ADDR": pod.address} | changes
        command = [bin_dir / "calibrant", *arguments, "--timeout-ms=10000"]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run
