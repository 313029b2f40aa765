from langsmith.sandbox import SandboxClient
with SandboxClient().sandbox() as sb:
    sb.write("/srv/a.py", "import os; print(os.uname().release)")
    print(sb.run("python3 /srv/a.py").stdout)    # the guest's own kernel
