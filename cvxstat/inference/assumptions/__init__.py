"""Tests of the assumptions that no interval can repair, which a fit shows beside its table."""
