subdir('support')
if have_cuda
  subdir('cudasim')
  subdir('gpu')
  subdir('cudasim/selftest')
endif
if is_variable('gpucachectl_exe')
  subdir('ctl')
endif
