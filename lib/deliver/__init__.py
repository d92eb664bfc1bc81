"""Sending releases and alerts to where they are used."""
