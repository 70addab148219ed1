"""The order of findings in a report: by severity, and within one the broadcast rule's last."""

from nanlint_server.rules.findings import Severity

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "hint")
BROADCAST_RULE = "broadcast-needs-expand"
