unit_values = {
  'BINDIR': get_option('prefix') / get_option('bindir'),
  'DOCDIR': get_option('prefix') / doc_dir,
}
# What the services share is written into each, so that a unit can be read and copied by itself.
unit_values += {
  'SUPERVISION': fs.read('supervision.part').strip().replace('@BINDIR@', unit_values['BINDIR']),
  'ISOLATION': fs.read('isolation.part').strip(),
}

# Under the prefix, not where systemd.pc points, so that installing needs no root. systemd looks
# there when the prefix is /usr or /usr/local.
units = ['gpucached.service', 'gpucached.socket', 'gpucached@.service']
foreach unit : units + (have_exporter ? ['gpucache-exporter.service'] : [])
  configure_file(input: unit + '.in', output: unit, configuration: unit_values, install_dir: 'lib/systemd/system')
endforeach
subdir('user')
install_data('gpucache.sysusers', rename: 'gpucache.conf', install_dir: 'lib/sysusers.d')
# Not into /etc, where each installation would overwrite the administrator's.
install_data('gpucached.conf', install_dir: doc_dir / 'examples')
