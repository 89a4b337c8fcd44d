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
