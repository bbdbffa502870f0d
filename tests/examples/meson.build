run_example = executable('run-example', 'run_example.c', dependencies: sandbox_dep)
foreach name, example : examples
  test(
    'example-' + name,
    run_example,
    args: name,
    env: {'LD_LIBRARY_PATH': cudasim_dir},
    depends: [cudasim_lib, example, gpucached_exe],
    suite: 'examples',
    timeout: 120,
  )
endforeach
