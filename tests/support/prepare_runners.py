from tests.support.sshd import SSHD


def prepare():
    SSHD.find()  # its package brings the client too
