# It runs none of this build's code, so a sanitizer has nothing to add.
if get_option('b_sanitize') == 'none'
  test('toolkit', find_program('test-toolkit'), args: cuda_target, suite: 'unit', timeout: 120)
endif
