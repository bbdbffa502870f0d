foreach unit : ['gpucached.service', 'gpucached.socket']
  configure_file(input: unit + '.in', output: unit, configuration: unit_values, install_dir: 'lib/systemd/user')
endforeach
