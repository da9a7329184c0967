"""A client for ballastd. `messages` has the requests, replies and enums of ballast.proto."""

from ballast._client import Client
from ballast._connection import Error
from ballast.v1 import ballast_pb2 as messages

__all__ = ["Client", "Error", "messages"]
