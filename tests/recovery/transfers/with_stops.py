"""What real workers are given as BIDE_FLOWS."""

from tests.recovery.transfers.worker_flows import install_stops

install_stops()
