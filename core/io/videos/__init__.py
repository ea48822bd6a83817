"""Decoding and encoding of videos and animations. Every failure is a MoirekitError that names the file.

PyAV is imported only when a video is opened, and torch only when a frame is transformed.
"""
