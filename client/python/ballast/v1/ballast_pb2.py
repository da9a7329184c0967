"""The messages of ballast.proto, made from its descriptor.

The Python that protoc writes refuses any protobuf older than that protoc, but a descriptor suits them all.
"""

from importlib import resources

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder

_files = descriptor_pb2.FileDescriptorSet.FromString(
    (resources.files(__package__) / "descriptors.bin").read_bytes()
)
# The pool is its own, since the program may also have code from another version of the file.
DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(_files.file[0].SerializeToString())
builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
