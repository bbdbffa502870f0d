test('links', manual_python, args: ['-B', files('test_links.py')], suite: 'ctl')

test(
  'layers',
  manual_python,
  args: ['-B', files('test_layers.py'), meson.project_build_root()],
  depends: [gpucache_lib, gpucached_exe],
  suite: 'ctl',
  timeout: 120,
)

foreach name : ['manual', 'completions']
  test(
    name,
    manual_python,
    args: ['-B', files('test_@0@.py'.format(name)), meson.project_build_root()],
    depends: manual_targets + [gpucachectl_exe, gpucached_exe] + (have_exporter ? [exporter_exe] : []),
    suite: 'ctl',
    timeout: 120,
  )
endforeach
