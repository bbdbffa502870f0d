rig_dep = declare_dependency(
  link_with: static_library('rig', 'rig.c', 'rig_limits.c', 'rig_peer.c', dependencies: [broker_dep, test_support_dep]),
  dependencies: broker_dep,
)

unit_tests = {
  'broker_buffers': rig_dep,
  'broker_copies': rig_dep,
  'broker_events': rig_dep,
  'broker_labels': rig_dep,
  'broker_limits': rig_dep,
  'broker_messages': rig_dep,
  'broker_pressure': rig_dep,
  'broker_reload': rig_dep,
  'broker_safety': rig_dep,
  'broker_scheduling': rig_dep,
  'broker_shrink': rig_dep,
  'broker_sleep': rig_dep,
  'broker_stats': rig_dep,
  'broker_tenants': rig_dep,
  'broker_waiting': rig_dep,
  'config': broker_dep,
  'heap': declare_dependency(sources: [heap_sources, files('../../client/src/heap/check.c')], dependencies: common_dep),
  'host_room': declare_dependency(sources: files('../../client/src/base/host_room.c'), dependencies: [common_dep, sandbox_dep]),
  'journal': [broker_dep, sandbox_dep],
  'lock': declare_dependency(sources: files('../../client/src/base/lock.c'), dependencies: [common_dep, dependency('threads')]),
  'map': common_dep,
  'memory_name': common_dep,
  'name': declare_dependency(sources: files('../../client/src/base/name.c'), dependencies: common_dep),
  'options': common_dep,
  'options_doc': common_dep,
  'paths': common_dep,
  'text': common_dep,
  'wire': proto_dep,
}
foreach name, dep : unit_tests
  test(
    name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [dep, test_support_dep]),
    env: {
      'OPTIONS_MANUAL': meson.project_source_root() / 'docs/options.md',
      'RELEASED_CONFIG': meson.current_source_dir() / 'data/gpucached-0.1.0.conf',
      'SAMPLE_CONFIG': meson.project_source_root() / 'systemd/gpucached.conf',
    },
    suite: 'unit',
    timeout: 120,
  )
endforeach

if manual_python.found()
  test('digest_ptx', manual_python, args: ['-B', files('test_digest_ptx.py'), cc.cmd_array()], suite: 'unit')
endif
