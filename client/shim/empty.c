/* What a forwarder finds under its real library's alias, where gpucachectl has made no link. */
typedef int nothing;
