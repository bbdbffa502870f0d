#include "client/ctl/doctor/doctor.h"

void check_driver(struct examination *exam, const void *unused) {
    (void)unused;
    struct finding *finding = find(exam, "driver", "", "this gpucachectl was built without CUDA");
    if (daemon_serves_gpus(exam))
        warn(finding, "to check the daemon's GPUs, use the gpucachectl that came with it");
    else
        skip(finding);
}
