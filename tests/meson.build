subdir('support')
subdir('unit')
subdir('fuzz')
subdir('simulation')
if have_cuda
  subdir('cudasim')
  subdir('gpu')
  subdir('cudasim/selftest')
  subdir('examples')
  subdir('bench')
  subdir('sweep')
endif
subdir('ctl')
if has_manual
  subdir('manual')
endif
subdir('api')
subdir('system')
if have_shim
  subdir('shim')
  subdir('swap')
endif
subdir('fleet')
subdir('setup')
if have_cxx
  subdir('cxx')
endif
