# Man pages and shell completions. Their lists come from the programs' --help, so a build whose
# programs may not run as they are has none.
manual_python = find_program('python3', required: false)
programs_run = meson.can_run_host_binaries() and get_option('b_sanitize') == 'none'
has_manual = manual_python.found() and programs_run and not get_option('wheel')
if not has_manual
  subdir_done()
endif
scdoc = find_program('scdoc', required: false)

# A page's name, and what its lists are filled from.
pages = {
  'gpucache.7': files('../docs/options.md'),
  'gpucachectl.1': gpucachectl_exe,
  'gpucached.8': gpucached_exe,
  'gpucached.conf.5': gpucached_exe,
}
programs = {'gpucachectl': gpucachectl_exe, 'gpucached': gpucached_exe}
if have_exporter
  pages += {'gpucache-exporter.8': exporter_exe}
  programs += {'gpucache-exporter': exporter_exe}
endif

manual_targets = []
foreach page, source : scdoc.found() ? pages : {}
  manual_targets += custom_target(
    input: ['page.py', page + '.scd', source],
    output: page,
    command: [manual_python, '-B', '@INPUT0@', scdoc, '@INPUT1@', '@OUTPUT@', '@INPUT2@'],
    depend_files: 'usage.py',
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach

# Debian's zsh looks elsewhere than zsh's own default, but only under /usr.
is_debian = get_option('prefix') == '/usr' and fs.is_file('/etc/debian_version')
foreach name, program : programs
  foreach shell, path : {
    'bash': 'bash-completion/completions' / name,
    'fish': 'fish/vendor_completions.d' / name + '.fish',
    'zsh': 'zsh' / (is_debian ? 'vendor-completions' : 'site-functions') / '_' + name,
  }
    manual_targets += custom_target(
      name + '-' + shell,
      input: ['completion.py', program],
      output: fs.name(path),
      command: [manual_python, '-B', '@INPUT0@', shell, '@INPUT1@'],
      capture: true,
      depend_files: 'usage.py',
      install: true,
      install_dir: get_option('datadir') / fs.parent(path),
    )
  endforeach
endforeach
