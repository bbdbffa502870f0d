# Not part of the project's build: .ci/check-install copies this folder, and links subprojects/gpucache.
project('user', 'c')
executable('user', 'user.c', dependencies: dependency('gpucache'))
