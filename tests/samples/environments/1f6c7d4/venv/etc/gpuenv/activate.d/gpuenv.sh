# Written by gpuenv.
_gpuenv_own=' file://@PREFIX@/etc/gpuenv/constraints.txt '
_gpuenv_all=" ${PIP_CONSTRAINT-} "
case $_gpuenv_all in *"$_gpuenv_own"*)
    _gpuenv_all="${_gpuenv_all%%"$_gpuenv_own"*} ${_gpuenv_all#*"$_gpuenv_own"}"
    _gpuenv_all=${_gpuenv_all#" "}; _gpuenv_all=${_gpuenv_all%" "}
    if [ -n "$_gpuenv_all" ]; then export PIP_CONSTRAINT="$_gpuenv_all"; else unset PIP_CONSTRAINT; fi
esac
unset _gpuenv_own _gpuenv_all
_gpuenv_own=' file://@PREFIX@/etc/gpuenv/constraints.txt '
_gpuenv_all=" ${UV_CONSTRAINT-} "
case $_gpuenv_all in *"$_gpuenv_own"*)
    _gpuenv_all="${_gpuenv_all%%"$_gpuenv_own"*} ${_gpuenv_all#*"$_gpuenv_own"}"
    _gpuenv_all=${_gpuenv_all#" "}; _gpuenv_all=${_gpuenv_all%" "}
    if [ -n "$_gpuenv_all" ]; then export UV_CONSTRAINT="$_gpuenv_all"; else unset UV_CONSTRAINT; fi
esac
unset _gpuenv_own _gpuenv_all
if [ -f @PREFIX@/etc/gpuenv/constraints.txt ]; then
export UV_CONSTRAINT=file://@PREFIX@/etc/gpuenv/constraints.txt"${UV_CONSTRAINT:+ $UV_CONSTRAINT}"
fi
if [ -f @PREFIX@/etc/gpuenv/constraints.txt ]; then
if [ "${PIP_CONFIG_FILE-}" = /dev/null ]; then
export PIP_CONSTRAINT=file://@PREFIX@/etc/gpuenv/constraints.txt"${PIP_CONSTRAINT:+ $PIP_CONSTRAINT}"
fi
fi
_GPUENV_UNDO='_gpuenv_own='"'"' file://@PREFIX@/etc/gpuenv/constraints.txt '"'"'
_gpuenv_all=" ${PIP_CONSTRAINT-} "
case $_gpuenv_all in *"$_gpuenv_own"*)
    _gpuenv_all="${_gpuenv_all%%"$_gpuenv_own"*} ${_gpuenv_all#*"$_gpuenv_own"}"
    _gpuenv_all=${_gpuenv_all#" "}; _gpuenv_all=${_gpuenv_all%" "}
    if [ -n "$_gpuenv_all" ]; then export PIP_CONSTRAINT="$_gpuenv_all"; else unset PIP_CONSTRAINT; fi
esac
unset _gpuenv_own _gpuenv_all
_gpuenv_own='"'"' file://@PREFIX@/etc/gpuenv/constraints.txt '"'"'
_gpuenv_all=" ${UV_CONSTRAINT-} "
case $_gpuenv_all in *"$_gpuenv_own"*)
    _gpuenv_all="${_gpuenv_all%%"$_gpuenv_own"*} ${_gpuenv_all#*"$_gpuenv_own"}"
    _gpuenv_all=${_gpuenv_all#" "}; _gpuenv_all=${_gpuenv_all%" "}
    if [ -n "$_gpuenv_all" ]; then export UV_CONSTRAINT="$_gpuenv_all"; else unset UV_CONSTRAINT; fi
esac
unset _gpuenv_own _gpuenv_all'
