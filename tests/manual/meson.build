test('links', manual_python, args: ['-B', files('test_links.py')], suite: 'ctl')

test(
  'layers',
  manual_python,
  args: ['-B', files('test_layers.py'), meson.project_build_root()],
  depends: [gpucache_lib, gpucached_exe],
  suite: 'ctl',
  timeout: 120,
)

test(
  'manual',
  manual_python,
  args: ['-B', files('test_manual.py'), meson.project_build_root()],
  depends: manual_targets,
  suite: 'ctl',
  timeout: 120,
)
