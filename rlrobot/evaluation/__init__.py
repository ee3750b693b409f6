"""Evaluation, video recording and live viewing of trained policies."""
