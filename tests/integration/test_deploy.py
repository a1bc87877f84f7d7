"""The files in deploy/, by the programs that read them."""

import json
import re
import subprocess

from places import ROOT

DEPLOY = ROOT / "deploy"


def check(*command, **options):
    ended = subprocess.run(command, capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def test_systemd_takes_the_unit_and_finds_it_hardened(bin_dir, tmp_path):
    unit = tmp_path / "calibrant.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/usr/local/bin", str(bin_dir)))
    check("systemd-analyze", "verify", "--recursive-errors=no", unit)
    check("systemd-analyze", "security", "--offline=true", "--threshold=15", unit)


def test_the_alerts_use_metrics_that_exist(daemon):
    metrics = daemon.get("/metrics")[1]
    check("promtool", "check", "metrics", input=metrics)
    check("promtool", "check", "rules", DEPLOY / "alerts.yml")
    used = set(re.findall(r"calibrant_\w+", (DEPLOY / "alerts.yml").read_text()))
    assert used <= set(re.findall(r"^calibrant_\w+", metrics, re.MULTILINE))


DAMAGED = 'requests_total{code="damaged",method="solve"}'
BUCKET = 'request_seconds_bucket{method="observe",le="%s"}'
# For each alert: series by the minute, so that it is quiet at minute 20 and fires at minute 60.
CASES = {
    "Down": {'up{job="calibrant"}': "1x30 0x30"},
    "WritesFailing": {"writes_failing": "0x19 1 0x20 1x20"},
    "DatabaseLost": {"database_up": "1x30 0x30"},
    "ReplicationOff": {"database_replicated": "0x25 1x5 0x30"},
    "DataDamaged": {DAMAGED: "_x30 1x30"},
    "Restarting": {"start_time_seconds": "1x10 2x40 3 4 5x10"},
    "LogGrowing": {"database_log_bytes": "7e7x30 2e9x30"},
    "NearConnectionLimit": {"connections": "80x30 95x30", "max_connections": "100x60"},
    "TurningClientsAway": {'refusals_total{reason="memory"}': "0x30 0+5x30"},
    "QuotaNearlyUsed": {
        'quota_used{token="a",resource="bytes"}': "70x30 90x30",
        'quota_limit{token="a",resource="bytes"}': "100x60",
        'quota_used{resource="bytes"}': "90x60",
        'quota_limit{resource="bytes"}': "0x60",
    },
    "JobsOverQuota": {'refusals_total{reason="quota"}': "0x30 0+5x30"},
    "WritesSlow": {BUCKET % 2.5: "0+9x30 270x30"} | {BUCKET % le: "0+9x60" for le in (10, "+Inf")},
    "ReloadFailing": {"reload_failing": "0x30 1x30"},
    "CertificateExpiring": {"certificate_expiry_timestamp_seconds": "0x30 86400x30"},
}


def test_each_alert_fires_when_it_should_and_not_before(tmp_path):
    assert set(re.findall(r"alert: Calibrant(\w+)", (DEPLOY / "alerts.yml").read_text())) == set(
        CASES
    )
    tests = []
    for name, series in CASES.items():
        firing = f'count(ALERTS{{alertname="Calibrant{name}",alertstate="firing"}})'
        inputs = [
            {"series": key if name == "Down" else f"calibrant_{key}", "values": values}
            for key, values in series.items()
        ]
        expected = [
            {"expr": firing, "eval_time": "20m", "exp_samples": []},
            {"expr": firing, "eval_time": "60m", "exp_samples": [{"labels": "{}", "value": 1}]},
        ]
        tests.append({"interval": "1m", "input_series": inputs, "promql_expr_test": expected})
    file = tmp_path / "cases.yml"
    file.write_text(json.dumps({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": tests}))
    check("promtool", "test", "rules", file)
