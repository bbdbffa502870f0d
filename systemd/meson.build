# Under the prefix, not where systemd.pc points, so that installing needs no root. systemd looks
# there when the prefix is /usr or /usr/local.
foreach unit : ['gpucached.service', 'gpucached@.service']
  configure_file(
    input: unit + '.in',
    output: unit,
    configuration: {'BINDIR': get_option('prefix') / get_option('bindir')},
    install_dir: 'lib/systemd/system',
  )
endforeach
install_data('gpucache.sysusers', rename: 'gpucache.conf', install_dir: 'lib/sysusers.d')
