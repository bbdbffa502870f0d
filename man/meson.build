# Man pages and shell completions, from the tables that the programs parse their command lines by.
# A small program prints those, so a build whose programs may not run as they are has neither.
manual_python = find_program('python3', required: false)
programs_run = meson.can_run_host_binaries() and get_option('b_sanitize') == 'none'
has_manual = manual_python.found() and programs_run and not get_option('wheel')
if not has_manual
  subdir_done()
endif
scdoc = find_program('scdoc', required: false)

describe_exe = executable(
  'describe',
  'describe.c',
  '../client/ctl/usage.c',
  '../client/exporter/usage.c',
  '../daemon/config/usage.c',
  c_args: '-DTABLE_ONLY',
  dependencies: [common_dep, jansson_dep],
)
usage_tables = custom_target(output: 'tables.json', command: describe_exe, capture: true)

# A page's name, and the program whose table fills it.
pages = {
  'gpucache.7': 'gpucachectl',
  'gpucachectl.1': 'gpucachectl',
  'gpucached.8': 'gpucached',
  'gpucached.conf.5': 'gpucached',
}
programs = ['gpucachectl', 'gpucached']
if have_exporter
  pages += {'gpucache-exporter.8': 'gpucache-exporter'}
  programs += 'gpucache-exporter'
endif

manual_targets = [usage_tables]
foreach page, name : scdoc.found() ? pages : {}
  manual_targets += custom_target(
    input: ['page.py', page + '.scd', usage_tables],
    output: page,
    command: [manual_python, '-B', '@INPUT0@', scdoc, '@INPUT1@', '@OUTPUT@', '@INPUT2@', name],
    depend_files: 'tables.py',
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach

# Debian's zsh looks elsewhere than zsh's own default, but only under /usr.
is_debian = get_option('prefix') == '/usr' and fs.is_file('/etc/debian_version')
foreach name : programs
  foreach shell, path : {
    'bash': 'bash-completion/completions' / name,
    'fish': 'fish/vendor_completions.d' / name + '.fish',
    'zsh': 'zsh' / (is_debian ? 'vendor-completions' : 'site-functions') / '_' + name,
  }
    manual_targets += custom_target(
      name + '-' + shell,
      input: ['completion.py', usage_tables],
      output: fs.name(path),
      command: [manual_python, '-B', '@INPUT0@', shell, '@INPUT1@', name],
      capture: true,
      depend_files: ['tables.py', shell + '.in'],
      install: true,
      install_dir: get_option('datadir') / fs.parent(path),
    )
  endforeach
endforeach
