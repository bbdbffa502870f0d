example_sources = ['first.c', 'ilab.c']
if have_cxx
  example_sources += ['cmssw.cpp', 'named_buffer.cpp', 'shamrock.cpp', 'yakl.cpp']
endif

examples = {}
foreach source : example_sources
  name = fs.stem(source)
  examples += {name: executable(name, source, dependencies: [cuda_dep, gpucache_dep])}
endforeach
