"""The project's own messages, from the descriptors that the build writes."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tests.support.programs import ROOT

# Apart from the default pool, where tritonclient has the same names.
POOL = descriptor_pool.DescriptorPool()
for file in descriptor_pb2.FileDescriptorSet.FromString(
    (ROOT / "build/proto/descriptors.bin").read_bytes()
).file:
    POOL.Add(file)


class Service:
    """Calls a service's methods with the request's fields as keywords."""

    def __init__(self, channel, name, key=None):
        self.metadata = [("authorization", f"Bearer {key}")] if key else []
        self.channel = channel
        self.descriptor = POOL.FindServiceByName(name)

    def future(self, name, **fields):
        call, request = self.bind(name)
        return call.future(request(**fields), timeout=300, metadata=self.metadata)

    def __getattr__(self, name):
        call, request = self.bind(name)
        return lambda timeout=300, **fields: call(request(**fields), timeout=timeout, metadata=self.metadata)

    def bind(self, name):
        method = self.descriptor.methods_by_name[name]
        request = message_factory.GetMessageClass(method.input_type)
        response = message_factory.GetMessageClass(method.output_type)
        kind = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        return kind(
            f"/{self.descriptor.full_name}/{name}", request.SerializeToString, response.FromString
        ), request
