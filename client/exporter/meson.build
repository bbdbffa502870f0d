# It links neither the library nor CUDA.
microhttpd_dep = dependency('libmicrohttpd', version: '>=0.9.71', required: get_option('exporter'))
have_exporter = microhttpd_dep.found()
if have_exporter
  exporter_exe = executable(
    'gpucache-exporter',
    'address.c',
    'main.c',
    'usage.c',
    dependencies: [control_dep, microhttpd_dep],
    install: true,
  )
endif
install_data('alerts.yml', install_dir: get_option('datadir') / 'gpucache')
