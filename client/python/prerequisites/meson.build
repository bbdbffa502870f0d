# Whoever builds through pip sees only the last lines, so one error names all that is missing.
python = import('python').find_installation()
python_dep = python.dependency(required: false)

missing_packages = []
foreach name, package : {
  'inih': 'libinih-dev',
  'jansson': 'libjansson-dev',
  'liblzma': 'liblzma-dev',
  'libprotobuf-c': 'libprotobuf-c-dev',
  'libsystemd': 'libsystemd-dev',
  'libuv': 'libuv1-dev',
}
  missing_packages += dependency(name, required: false).found() ? [] : package
endforeach
foreach package, is_found : {
  'libcsv-dev': cc.has_header('csv.h'),
  'pkg-config': find_program('pkg-config', 'pkgconf', required: false).found(),
  'protobuf-c-compiler': find_program('protoc-c', 'protoc-gen-c', required: false).found(),
  'python3-dev': python_dep.found() and cc.has_header('Python.h', dependencies: python_dep),
}
  missing_packages += is_found ? [] : package
endforeach
if missing_packages.length() > 0
  error(
    'building gpucache-client needs these packages, by their Debian names:',
    ' '.join(missing_packages) + '.',
    'Install them, or install a wheel, which needs none: scripts/wheel builds one on any machine.',
  )
endif

has_gpu = fs.exists('/dev/nvidiactl') or fs.exists('/dev/dxg') or find_program('nvidia-smi', required: false).found()
if has_gpu and not have_cuda and get_option('gpu').auto()
  error(
    'this machine has a GPU, but @0@.'.format(no_toolkit),
    'Put nvcc on PATH, or give pip --config-settings=setup-args=-Dtoolkit=DIR.',
    'For host memory alone, give it --config-settings=setup-args=-Dgpu=disabled.',
  )
endif
