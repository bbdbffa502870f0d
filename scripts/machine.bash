# A Debian system of this machine's release, and a virtual machine with no network that boots it.
# For scripts that run as root, have sourced common.bash, and have a folder $scratch.
# shellcheck shell=bash disable=SC2154

# need_system PACKAGE...: sets $system to a root file system that has these. It is made once, and
# kept in the user's cache folder.
need_system() {
    local release wanted
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    wanted=$(IFS=,; echo "$*")
    system=${XDG_CACHE_HOME:-$HOME/.cache}/gpucache/$release-$(cksum <<<"$wanted" | cut -d ' ' -f 1)
    [[ ! -d $system ]] || return 0
    need_packages debootstrap
    echo "Making a Debian system in $system" >&2
    rm -rf --one-file-system "$system.new"
    mkdir -p "$system.new"
    quietly debootstrap --variant=minbase "--include=$wanted" "$release" "$system.new"
    mv "$system.new" "$system"
}

# make_guest FOLDER PACKAGE...: sets $guest to a copy of such a system, for the caller to add to. It
# has the packages of a folder from scripts/deb in /opt/packages; with "", new ones for host memory.
make_guest() {
    local folder=${1:-$scratch/packages} name found packages=() libraries runtime
    [[ $(uname -m) == x86_64 ]] || die "the virtual machine needs x86-64"
    need_packages e2fsprogs qemu-system-x86
    [[ $1 ]] || "$root/scripts/deb" "$folder" -Dgpu=disabled >/dev/null
    for name in gpucache libgpucache0 libgpucache-dev; do
        found=("$folder/$name"_*.deb)
        [[ ${#found[@]} == 1 && -f ${found[0]} ]] || die "$folder must have one ${name}_*.deb; see scripts/deb"
        packages+=("${found[0]}")
    done

    # With no network, it must start with the libraries that the packages depend on.
    mapfile -t libraries < <(dpkg-deb --field "${packages[0]}" Depends | tr , '\n' |
        awk '$1 ~ /^lib/ && $1 !~ /^lib(gpucache|cudart)/ { print $1 }')
    need_system dbus jq linux-image-cloud-amd64 procps systemd-sysv udev "${libraries[@]}" "${@:2}"
    guest=$scratch/guest
    cp -a "$system" "$guest"
    install -D -m 644 -t "$guest/opt/packages" "${packages[@]}"
    dpkg-deb --extract "${packages[0]}" "$scratch/unpacked"
    runtime=$(ldd "$scratch/unpacked/usr/bin/gpucached" | awk '/libcudart/ { print $3 }')
    [[ -z $runtime ]] || install -D "$runtime" "$guest$runtime"
}

# boot_guest CHECK: runs tests/vm/CHECK in the guest, under qemu's software emulation.
boot_guest() {
    install "$root/tests/vm/$1" "$guest/opt/check"
    cp "$root/tests/vm/guest.bash" "$guest/opt"
    cp "$root/tests/vm/check.service" "$guest/etc/systemd/system"
    chmod -R a+rX "$guest/opt"
    quietly mke2fs -t ext4 -d "$guest" "$guest.disk" 2G
    echo "Booting" >&2
    timeout --foreground 30m qemu-system-x86_64 -accel tcg -m 2G -nodefaults -nic none -display none \
        -no-reboot -serial stdio -kernel "$guest/vmlinuz" -initrd "$guest/initrd.img" \
        -append "root=/dev/vda rw quiet panic=-1 systemd.unit=check.service" \
        -drive "file=$guest.disk,format=raw,if=virtio,cache=unsafe" </dev/null | tee "$guest.log"
    grep -q '^---- all checks have passed' "$guest.log" || die "the guest did not finish its checks"
}
