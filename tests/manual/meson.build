test('links', manual_python, args: ['-B', files('test_links.py')], suite: 'ctl')

test(
  'manual',
  manual_python,
  args: ['-B', files('test_manual.py'), meson.project_build_root()],
  depends: manual_targets,
  suite: 'ctl',
  timeout: 120,
)
