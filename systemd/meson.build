# Under the prefix, not where systemd.pc points, so that installing needs no root. systemd looks
# there when the prefix is /usr or /usr/local.
configure_file(
  input: 'gpucached@.service.in',
  output: 'gpucached@.service',
  configuration: {'BINDIR': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system',
)
