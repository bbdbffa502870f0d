# scripts/fuzz builds these with libFuzzer. Elsewhere each replays its corpus, as a test.
with_libfuzzer = '-fsanitize=fuzzer-no-link' in get_option('c_args')

fuzz_targets = {
  'broker': declare_dependency(sources: 'compose.c', dependencies: broker_dep),
  'settings': declare_dependency(sources: files('../../client/src/heap/sizing.c'), dependencies: broker_dep),
  'trace': trace_dep,
}
foreach name, dep : fuzz_targets
  target = executable(
    'fuzz_' + name,
    'fuzz_' + name + '.c',
    with_libfuzzer ? [] : 'replay.c',
    dependencies: dep,
    link_args: with_libfuzzer ? '-fsanitize=fuzzer' : [],
  )
  if not with_libfuzzer
    test('fuzz_' + name, target, args: meson.current_source_dir() / 'corpus' / name, suite: 'unit')
  endif
endforeach
