"""Reads tables as people save them, for logs and for prices. It needs pandas alone."""
