from barrow_admin.cli import main

main(prog_name="barrow-admin")
