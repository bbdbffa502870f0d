protobuf_dep = dependency('libprotobuf-c')
protoc_command = [find_program('protoc-c', 'protoc'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@']
proto_generated = custom_target(
  'gpucache.pb-c',
  input: 'gpucache.proto',
  output: ['gpucache.pb-c.c', 'gpucache.pb-c.h'],
  command: protoc_command,
)
proto_lib = static_library(
  'proto',
  'dial.c',
  'jobs.c',
  'nodes.c',
  'wire.c',
  proto_generated,
  dependencies: [common_dep, protobuf_dep],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
proto_dep = declare_dependency(
  link_with: proto_lib,
  sources: proto_generated[1],
  dependencies: [common_dep, protobuf_dep],
)
