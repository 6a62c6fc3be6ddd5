"""Scoring classifications: reading classes, matching their labels, and measuring agreement."""
