# shellcheck shell=bash
# Shared by the scripts in this folder. Each need_ function puts its programs on PATH.

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
# shellcheck source=tests/peers/common.sh
. tests/peers/common.sh

need_binary() { [[ -x ${STACKHAND:-} ]] || die "STACKHAND must be the path of the binary; make sets it"; }

need_python() {
  venv chart tests/k8s/requirements.txt
  PATH=$peers/chart/bin:$PATH
}

need_promtool() {
  have promtool && return
  have apt-get || die "promtool, which comes with Prometheus, is needed on PATH"
  once promtool debian unpack_promtool
  PATH=$peers/promtool/usr/bin:$PATH
}

# conda-forge's Prometheus lacks promtool. Unpacking Debian's needs no root and starts no service.
unpack_promtool() (
  mkdir -p "$peers"/promtool/apt/lists/partial
  cd "$peers/promtool/apt" || exit
  local options=(-qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
  apt-get "${options[@]}" update
  # Newer releases have it in a package of its own.
  apt-get "${options[@]}" download promtool 2>/dev/null || apt-get "${options[@]}" download prometheus
  dpkg-deb --extract ./*.deb ..
  rm -rf "$peers/promtool/apt"
)

# need_debian FILE_OR_PROGRAM=PACKAGE...
need_debian() {
  local pair missing=()
  for pair in "$@"; do
    have "${pair%=*}" || missing+=("${pair#*=}")
  done
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

need_cluster() {
  PATH=$PATH:/usr/sbin:/sbin
  need_debian containerd=containerd runc=runc /usr/lib/cni/bridge=containernetworking-plugins \
    ip=iproute2 iptables=iptables openssl=openssl
  conda_tool kubelet kubernetes-{server,node,client}=1.34 etcd coredns
}
