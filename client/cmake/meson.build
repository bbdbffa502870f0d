# Not by Meson's cmake module, which would make CMake a requirement of the build.
includedir_from_libdir = run_command(
  'realpath',
  '--canonicalize-missing',
  '--no-symlinks',
  '--relative-to=' + get_option('prefix') / get_option('libdir'),
  get_option('prefix') / get_option('includedir'),
  check: true,
).stdout().strip()

foreach name : ['gpucache-config.cmake', 'gpucache-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'MAJOR': meson.project_version().split('.')[0],
      'INCLUDEDIR': includedir_from_libdir,
    },
    install_dir: get_option('libdir') / 'cmake/gpucache',
  )
endforeach
