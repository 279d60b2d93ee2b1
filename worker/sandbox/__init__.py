"""A process for each job, confined, with a deadline and a memory cap.

    host ──► fork server ──fork──► warden ──fork──► job

The fork server has imported the frameworks and run nothing, and has none of the host's
environment. A warden watches one job, and kills it at a limit or when the host hangs up.
"""
