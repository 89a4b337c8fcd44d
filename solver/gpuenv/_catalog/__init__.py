"""What is known of builds: reading binaries, the database, the harvest and the toolchains."""
