# The folder that "gpucachectl run" puts in PYTHONPATH. It is found from the library's.
site_folder = 'gpucache/site'
site_files = []
foreach name, source : {
  '_gpucache_hook.py': '../_gpucache_hook.py',
  'sitecustomize.py': 'sitecustomize.py',
}
  site_files += configure_file(
    input: source,
    output: name,
    copy: true,
    install_dir: get_option('libdir') / site_folder,
    install_tag: 'runtime',
  )
endforeach
