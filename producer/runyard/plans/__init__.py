"""What each client call does, written once for both clients.

A plan yields store operations, gets their replies back, and returns the call's result.
"""
