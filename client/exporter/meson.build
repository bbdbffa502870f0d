# It links neither the library nor CUDA.
microhttpd_dep = dependency('libmicrohttpd', version: '>=0.9.71', required: get_option('exporter'))
have_exporter = microhttpd_dep.found()
if have_exporter
  exporter_exe = executable(
    'gpucache-exporter',
    'address.c',
    'main.c',
    dependencies: [control_dep, microhttpd_dep],
    install: true,
  )
  configure_file(
    input: meson.project_source_root() / 'systemd/gpucache-exporter.service.in',
    output: 'gpucache-exporter.service',
    configuration: {'BINDIR': get_option('prefix') / get_option('bindir')},
    install_dir: 'lib/systemd/system',
  )
endif
install_data('alerts.yml', install_dir: get_option('datadir') / 'gpucache')
